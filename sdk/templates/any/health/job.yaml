ops:
  - id: web
    type: container/run
    args:
      image: busybox
      cmd: echo ready > /tmp/index.html; httpd -p 8000 -h /tmp; sleep 3
      expose:
        - port: 8000
          health_checks:
            - type: plugin-name
              contains: ready
    execution:
      group: all
  - id: greet
    type: container/run
    args:
      image: busybox
      cmd: echo hello, world
    execution:
      group: all
      depends_on: [web]
