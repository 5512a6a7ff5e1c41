preset: []
