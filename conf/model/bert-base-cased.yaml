path: google-bert/bert-base-cased
