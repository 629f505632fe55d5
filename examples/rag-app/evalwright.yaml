x-service: &service
  kind: http
  start: [uvicorn, "app:app", --port, "${PORT}"]
  url: "http://127.0.0.1:${PORT}/ask"
  body: {question: "{{ input }}"}
  stream: {delta: "$.delta", done: "[DONE]"}
  output: {context: "$.sources"}
  sources: [app.py, articles.json]
  capture: true

agents:
  - {<<: *service, name: by-title, env: {RETRIEVER: title}}
  - {<<: *service, name: by-text, env: {RETRIEVER: text}}

# expected lists the articles that answer the question. An object gives each a gain: the higher, the more relevant.
x-graders: &graders [{type: retrieval, k: 3}]

suites:
  - name: questions
    tests:
      - {name: send-back, input: "Can I send an item back?", expected: {returns: 2, refunds: 1}, graders: *graders}
      - {name: money, input: "When do I get my money back?", expected: [refunds], graders: *graders}
      - {name: express, input: "How fast is express shipping?", expected: [shipping], graders: *graders}
      - {name: japan, input: "Do you deliver to Japan?", expected: [abroad], graders: *graders}
      - {name: parcel, input: "Where is my parcel?", expected: {tracking: 2, shipping: 1}, graders: *graders}
      - {name: leak, input: "My kettle leaks.", expected: [warranty], graders: *graders}
      - {name: limescale, input: "How do I remove limescale?", expected: [descaling], graders: *graders}
      - {name: paypal, input: "Do you accept PayPal?", expected: [payment], graders: *graders}
      - {name: password, input: "I forgot my password.", expected: [password], graders: *graders}
      - {name: cancel, input: "Can I cancel my order?", expected: [cancel], graders: *graders}
      - {name: duty, input: "Who pays customs duty?", expected: [abroad], graders: *graders}
      - {name: label, input: "Is there a prepaid label?", expected: [returns], graders: *graders}

links:
  by-title: [questions]
  by-text: [questions]

matrices:
  - {name: upgrade, agent: by-text, baseline: by-title, concurrency: 2}
  - {name: downgrade, agent: by-title, baseline: by-text, concurrency: 2}

gates:
  - name: release
    min_scores: {retrieval.ndcg: 0.9}
    max_score_drop: {retrieval.ndcg: 0.05}
    max_errors: 0
