path: google-bert/bert-base-multilingual-cased
