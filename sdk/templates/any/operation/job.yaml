ops:
  - id: greet
    type: plugin-name
    args:
      name: world
