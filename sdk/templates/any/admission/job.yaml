# The rule allows this job. Name another image to see it refused.
ops:
  - id: greet
    type: container/run
    args:
      image: busybox
      cmd: echo allowed
