# Pays an expense once someone approves it, and lets it lapse if nobody answers in time.
#
#   dormouse run approval.yaml --id expense-17 --input '{"cents": 4900, "service": "http://127.0.0.1:8080"}'
#   dormouse signal expense-17 decision --data '{"approved": true}'
document:
  dsl: 1.0.0
  namespace: examples
  name: approval
  version: 1.0.0
input:
  schema:
    document:
      type: object
      required: [cents, service]
      properties:
        cents: { type: integer, minimum: 1 }
        service: { type: string }
        deadline: { type: string }
do:
  - ask:
      try:
        - decision:
            listen:
              to:
                one:
                  with: { type: decision }
            timeout:
              after: ${ .deadline // "P3D" }
            output:
              as: .[0]
      catch:
        errors:
          with: { status: 408 }
        then: lapse
  - judge:
      switch:
        - approved: { when: .approved, then: pay }
        - otherwise: { then: decline }
  - pay:
      call: http
      with:
        method: post
        endpoint: ${ $context.service + "/payments" }
        body:
          cents: ${ $context.cents }
      output:
        as: '{ outcome: "paid", payment: . }'
      then: end
  - decline:
      set: { outcome: declined }
      then: end
  - lapse:
      set: { outcome: lapsed }
