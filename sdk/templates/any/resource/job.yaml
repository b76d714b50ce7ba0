ops:
  - id: show
    type: container/run
    args:
      image: busybox
      cmd: cat /data/greeting.txt
      resources:
        - type: plugin-name
          greeting: hello, world
          target: /data
