version: "0.1"
global: {variables: {v: "1"}}
ops:
  - &first
    type: container/run
    id: a
    args: {image: x, cmd: [echo, "%%global.variables.v%%"]}
    results: {r: "^\\d+"}
    execution: {group: g}
  - <<: *first
    id: b
    execution: {group: g, depends_on: [a], timeout: 5}
