apiVersion: v1
kind: Service
metadata:
  name: cuelight
spec:
  selector: {app: cuelight-server}
  ports:
    - {name: https, port: 8000}
    - {name: grpc, port: 8001}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cuelight-server
spec:
  replicas: 1  # A sequence lives in one server, so more need routing that keeps a client with its server.
  selector:
    matchLabels: {app: cuelight-server}
  template:
    metadata:
      labels: {app: cuelight-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40  # The pause below, and the drain's 25 s.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: cuelight
          args:
            - serve
            - /models
            - --listen=0.0.0.0:8000
            - --grpc-listen=0.0.0.0:8001
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            - --token-file=/secrets/tokens/tokens
            - --keys=/secrets/keys
            - --placement=replicate
            - --discover=cuelight-workers:7000
          ports:
            - {name: https, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          # It is live while it waits for workers and loads its models, so it needs no startup probe.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:  # Requests still come until each node has heard that the pod is ending.
              exec: {command: [sleep, "5"]}
          resources:  # Requests in hand may take 1 GiB, and the rest is for the models.
            requests: {cpu: "1", memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: keys, mountPath: /secrets/keys, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: tokens, mountPath: /secrets/tokens, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: cuelight-models, readOnly: true}}
        - {name: keys, secret: {secretName: cuelight-keys, defaultMode: 0440}}
        - {name: tls, secret: {secretName: cuelight-tls, defaultMode: 0440}}
        - {name: tokens, secret: {secretName: cuelight-tokens, defaultMode: 0440}}
        - {name: scratch, emptyDir: {sizeLimit: 1Gi}}
