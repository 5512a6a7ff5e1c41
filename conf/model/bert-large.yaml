path: google-bert/bert-large-uncased
