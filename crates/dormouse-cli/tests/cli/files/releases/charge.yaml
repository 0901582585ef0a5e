document: {dsl: 1.0.0, namespace: tests, name: charge, version: 1.0.0}
use: {secrets: [pin]}
do:
  - plain:
      run: {shell: {command: 'echo "$DORMOUSE_IDEMPOTENCY_KEY" >> keys'}}
  - attempt:
      try:
        - charge:
            run:
              shell:
                command: echo "$DORMOUSE_IDEMPOTENCY_KEY" >> keys; test -e ready
                arguments: [order-1]
                environment: {PIN: '${ $secrets.pin }'}
                stdin: 1234 cents
      catch: {retry: {delay: PT3S}}
