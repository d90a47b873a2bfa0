# A server and its workers. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - workers.yaml
images:
  - name: cuelight
    newName: registry.example.org/cuelight  # Where you have pushed the image.
    newTag: "1"
