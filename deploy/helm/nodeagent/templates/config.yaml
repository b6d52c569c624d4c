# On AWS, one agent scans the account's load balancers and shares what it finds here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeagent-aws
  namespace: {{ quote .Release.Namespace }}
