path: distilbert/distilbert-base-uncased
