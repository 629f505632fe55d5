# Temporal workers for one project. NOT RUN: no test applies this to a cluster. See docs/reference/temporal.md.
#
#   kubectl create secret generic evalwright-keys --from-env-file .env
#   kubectl apply -f worker.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evalwright-worker
spec:
  replicas: 3
  selector:
    matchLabels: {app: evalwright-worker}
  template:
    metadata:
      labels: {app: evalwright-worker}
    spec:
      automountServiceAccountToken: false
      # Longer than --grace-s, to leave time for handing unfinished trials back.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: my-worker:COMMIT # Built from the commit that the server has checked out.
          args:
            - --temporal-address=temporal-frontend.temporal:7233
            - --temporal-task-queue=my-project
            - --slots=8
            - --grace-s=60
          envFrom:
            - secretRef: {name: evalwright-keys}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
