ops:
  - id: greet
    type: container/run
    args:
      image: busybox
      cmd: mkdir /out && echo hello > /out/greeting.txt
      outputs:
        - path: /out
          to:
            type: plugin-name
            url: https://files.example/results
