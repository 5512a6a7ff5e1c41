path: google-bert/bert-base-uncased
