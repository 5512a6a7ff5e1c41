path: FacebookAI/xlm-roberta-base
