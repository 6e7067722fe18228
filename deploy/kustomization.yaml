# `kubectl apply -k deploy`, once the secret and the models exist: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/service.yaml
  - kubernetes/scaling.yaml
  - kubernetes/store.yaml
images:
  - name: tcn-service
    newName: registry.example.com/tcn-service
    newTag: 0.1.0
configMapGenerator:
  - name: tcn-store
    files: [valkey.conf]
