path: FacebookAI/roberta-base
