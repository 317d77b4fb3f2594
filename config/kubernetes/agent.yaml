# An unedited agent behind egress.yaml; see docs/guides/agent.md. It gets its own token and the roots, and never the CA's key.
# The token goes into a URL, so make it of letters and digits. Give the roots of the agent's own image, if they differ.
#
#   kubectl create secret generic planner --from-literal=token="$(cat planner.token)"
#   cat /etc/ssl/certs/ca-certificates.crt agents-ca.pem > roots.pem
#   kubectl create configmap agent-roots --from-file=roots.pem
apiVersion: apps/v1
kind: Deployment
metadata:
  name: planner
  labels: { app.kubernetes.io/name: planner, app.kubernetes.io/component: agent }
spec:
  selector:
    matchLabels: { app: planner }
  template:
    metadata:
      # The NetworkPolicy in egress.yaml closes every other way out.
      labels: { app: planner, epochgate-role: agent }
    spec:
      containers:
        - name: agent
          image: registry.example/planner:1 # your agent
          # What `epochgate env --agent planner` prints.
          env:
            - name: PROXY_TOKEN
              valueFrom:
                secretKeyRef: { name: planner, key: token }
            - { name: HTTPS_PROXY, value: "http://planner:$(PROXY_TOKEN)@epochgate-egress:8080" }
            - { name: https_proxy, value: $(HTTPS_PROXY) }
            - { name: HTTP_PROXY, value: $(HTTPS_PROXY) }
            - { name: http_proxy, value: $(HTTPS_PROXY) }
            - { name: grpc_proxy, value: $(HTTPS_PROXY) }
            - { name: NO_PROXY, value: "" }
            - { name: no_proxy, value: "" }
            - { name: no_grpc_proxy, value: "" }
            - { name: SSL_CERT_FILE, value: /etc/agent-roots/roots.pem }
            - { name: REQUESTS_CA_BUNDLE, value: $(SSL_CERT_FILE) }
            - { name: CURL_CA_BUNDLE, value: $(SSL_CERT_FILE) }
            - { name: GRPC_DEFAULT_SSL_ROOTS_FILE_PATH, value: $(SSL_CERT_FILE) }
            - { name: NODE_EXTRA_CA_CERTS, value: $(SSL_CERT_FILE) }
            - { name: NODE_USE_ENV_PROXY, value: "1" }
          volumeMounts:
            - { name: roots, mountPath: /etc/agent-roots, readOnly: true }
      volumes:
        - name: roots
          configMap: { name: agent-roots }
