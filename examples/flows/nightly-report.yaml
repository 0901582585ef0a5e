# Each night, adds up the day's orders and files the total. A service that is restarting gets five more tries.
#
#   dormouse serve --workflows .
#   dormouse schedule fire nightly-report
document:
  dsl: 1.0.0
  namespace: examples
  name: nightly-report
  version: 1.0.0
schedule:
  cron: 30 2 * * *
input:
  from:
    service: ${ .service // "http://127.0.0.1:8080" }
use:
  retries:
    patiently:
      when: $error.status >= 500
      delay: { milliseconds: 250 }
      backoff: { exponential: {} }
      jitter: { from: PT0S, to: PT0.1S }
      limit:
        attempt: { count: 5 }
do:
  - fetch:
      try:
        - orders:
            call: http
            with:
              method: get
              endpoint: ${ $context.service + "/orders" }
      catch:
        retry: patiently
  - total:
      set:
        day: ${ now | strftime("%Y-%m-%d") }
        orders: ${ length }
        cents: ${ map(.cents) | add // 0 }
  - file:
      try:
        - report:
            call: http
            with:
              method: post
              endpoint: ${ $context.service + "/reports" }
              body: ${ . }
      catch:
        retry: patiently
