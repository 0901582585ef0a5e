# Tells each customer on a list, by mail and by text at once, and reports who could not be reached.
#
#   dormouse run announce.yaml --input '{"customers": ["alice", "hatter"], "service": "http://127.0.0.1:8080"}'
document:
  dsl: 1.0.0
  namespace: examples
  name: announce
  version: 1.0.0
use:
  functions:
    send:
      call: http
      with:
        method: post
        endpoint: ${ "\($context.service)/\(.channel)" }
        body:
          to: ${ .to }
do:
  - everyone:
      input:
        from: { told: 0, missed: [] }
      for:
        each: customer
        in: $context.customers
      do:
        - tell:
            try:
              - both:
                  fork:
                    branches:
                      - mail:
                          call: send
                          with: { channel: mail, to: "${ $customer }" }
                      - text:
                          call: send
                          with: { channel: text, to: "${ $customer }" }
                  output:
                    as: $input | .told += 1
            catch:
              do:
                - note:
                    set: ${ .missed += [$customer] }
