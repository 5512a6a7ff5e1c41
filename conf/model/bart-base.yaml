path: facebook/bart-base
