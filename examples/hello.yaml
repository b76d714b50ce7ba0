version: "0.1"
type: container
ops:
  - type: container/run
    id: hello
    args:
      image: ubuntu
      cmd: echo hello world
