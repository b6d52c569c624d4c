# The workloads of the ordinary cluster. None was changed for the agent.
# Those with "replicas: 0" are scaled up node by node, as ordinaryReplicas says.

# nginx never retries, so every request that an upstream loses reaches the client. It pools its connections to api.
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx}
data:
  nginx.conf: |
    events {}
    http {
      access_log off;
      proxy_next_upstream off;
      proxy_connect_timeout 2s;
      upstream api { server 10.96.0.11; keepalive 16; }
      server {
        listen 80;
        location = /healthz { return 200; }
        location /shop/     { proxy_pass http://10.96.0.10/; }
        location /api/      { proxy_pass http://api/; proxy_http_version 1.1; proxy_set_header Connection ""; }
        location /canary/   { proxy_pass http://10.96.0.12/; }
        location /resolver/ { proxy_pass http://10.96.0.13/; }
        location /queue/    { proxy_pass http://10.96.0.14/; }
      }
    }
---
# The way in: the balancer sends to this host port on every node.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ingress}
spec:
  selector: {matchLabels: {app: ingress}}
  template:
    metadata: {labels: {app: ingress}}
    spec:
      containers:
        - name: nginx
          image: lab.local/nginx:lab
          ports: [{containerPort: 80, hostPort: 80}]
          readinessProbe: {httpGet: {port: 80, path: /healthz}, periodSeconds: 1, timeoutSeconds: 3}
          volumeMounts: [{name: config, mountPath: /etc/nginx}]
      volumes: [{name: config, configMap: {name: nginx}}]
---
# The in-cluster client of resolver and queue.
apiVersion: apps/v1
kind: Deployment
metadata: {name: caller}
spec:
  replicas: 0
  selector: {matchLabels: {app: caller}}
  template:
    metadata: {labels: {app: caller}}
    spec:
      containers:
        - name: nginx
          image: lab.local/nginx:lab
          readinessProbe: {httpGet: {port: 80, path: /healthz}, periodSeconds: 1, timeoutSeconds: 3}
          volumeMounts: [{name: config, mountPath: /etc/nginx}]
      volumes: [{name: config, configMap: {name: nginx}}]
---
# It has a preStop sleep of its own, and two replicas on the leaving node under a budget of one.
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 0
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
        - name: app
          image: lab.local/backend:lab
          readinessProbe: {httpGet: {port: 8080, path: /healthz}, periodSeconds: 1, timeoutSeconds: 3}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {clusterIP: 10.96.0.10, selector: {app: shop}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shop}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: shop}}}
---
# A NetworkPolicy selects on its only label. The lab's network does not enforce it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 0
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
        - name: app
          image: lab.local/backend:lab
          readinessProbe: {httpGet: {port: 8080, path: /healthz}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: api}
spec: {clusterIP: 10.96.0.11, selector: {app: api}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: api}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: api}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: api}
spec:
  podSelector: {matchLabels: {app: api}}
  ingress: [{from: [{podSelector: {matchLabels: {app: ingress}}}]}]
---
# One replica that is slow to start. A custom resource of this kind becomes the ReplicaSet's controller.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rollouts.lab.example}
spec:
  group: lab.example
  scope: Namespaced
  names: {kind: Rollout, plural: rollouts}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: canary}
spec:
  replicas: 0
  selector: {matchLabels: {app: canary, rollouts-pod-template-hash: 5d8f7c}}
  template:
    metadata: {labels: {app: canary, rollouts-pod-template-hash: 5d8f7c}}
    spec:
      containers:
        - name: app
          image: lab.local/backend:lab
          readinessProbe: {httpGet: {port: 8080, path: /healthz}, periodSeconds: 1, timeoutSeconds: 3}
          env: [{name: READY_AFTER, value: 3s}]
---
apiVersion: v1
kind: Service
metadata: {name: canary}
spec: {clusterIP: 10.96.0.12, selector: {app: canary}, ports: [{port: 80, targetPort: 8080}]}
---
# Its pods stay with their machines, and are endpoints of a Service.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: resolver}
spec:
  selector: {matchLabels: {app: resolver}}
  template:
    metadata: {labels: {app: resolver}}
    spec:
      containers:
        - name: app
          image: lab.local/backend:lab
          readinessProbe: {httpGet: {port: 8080, path: /healthz}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: resolver}
spec: {clusterIP: 10.96.0.13, selector: {app: resolver}, ports: [{port: 80, targetPort: 8080}]}
---
# Its members can run on any node.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: queue}
spec:
  replicas: 0
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: queue}}
  template:
    metadata: {labels: {app: queue}}
    spec:
      containers:
        - name: app
          image: lab.local/backend:lab
          readinessProbe: {httpGet: {port: 8080, path: /healthz}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: queue}
spec: {clusterIP: 10.96.0.14, selector: {app: queue}, ports: [{port: 80, targetPort: 8080}]}
---
# It is scraped for as long as its node is on, as node-exporter is.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: exporter}
spec:
  selector: {matchLabels: {app: exporter}}
  template:
    metadata: {labels: {app: exporter}}
    spec:
      hostNetwork: true
      containers:
        - name: app
          image: lab.local/backend:lab
          env: [{name: PORT, value: "9100"}]
          ports: [{name: metrics, containerPort: 9100, hostPort: 9100}]
          readinessProbe: {httpGet: {port: 9100, path: /healthz}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Service
metadata: {name: exporter}
spec: {clusterIP: None, selector: {app: exporter}, ports: [{name: metrics, port: 9100}]}
---
# An only replica, whose data is in an emptyDir.
apiVersion: apps/v1
kind: Deployment
metadata: {name: notes}
spec:
  replicas: 0
  selector: {matchLabels: {app: notes}}
  template:
    metadata: {labels: {app: notes}}
    spec:
      containers:
        - name: app
          image: lab.local/busybox:lab
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
# On SIGTERM, PostgreSQL takes no new session and waits for the open ones to end.
apiVersion: v1
kind: ConfigMap
metadata: {name: postgres}
data:
  serve.sh: |
    set -e
    export PGDATA=/data/postgres
    if [ ! -d $PGDATA ]; then
      initdb --auth=trust --no-locale --no-sync --wal-segsize=1 -c shared_buffers=16MB -c jit=off -c 'listen_addresses=*'
      echo 'host all all 10.0.0.0/8 trust' >>$PGDATA/pg_hba.conf
      echo 'CREATE TABLE entries (id serial PRIMARY KEY, client int, checked boolean)' | postgres --single postgres
    fi
    exec postgres
  # A client spends nearly all of its time inside this transaction.
  transaction.sql: |
    BEGIN;
    INSERT INTO entries (client) VALUES (:client_id) RETURNING id \gset
    \sleep 250 ms
    UPDATE entries SET checked = true WHERE id = :id;
    COMMIT;
---
# Two servers, each tied to its node by a volume. Every row that they commit must outlast the power-off.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: orders}
spec:
  replicas: 0
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: postgres
          image: lab.local/postgres:lab
          command: [sh, /scripts/serve.sh]
          readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 1, timeoutSeconds: 3}
          volumeMounts: [{name: scripts, mountPath: /scripts}, {name: data, mountPath: /data}]
      volumes: [{name: scripts, configMap: {name: postgres}}]
---
apiVersion: v1
kind: Service
metadata: {name: orders}
spec: {clusterIP: 10.96.0.15, selector: {app: orders}, ports: [{port: 5432}]}
---
# Two servers that can run on any node. Their rows are scratch data, which goes with the pod.
apiVersion: apps/v1
kind: Deployment
metadata: {name: reports}
spec:
  replicas: 0
  selector: {matchLabels: {app: reports}}
  template:
    metadata: {labels: {app: reports}}
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: postgres
          image: lab.local/postgres:lab
          command: [sh, /scripts/serve.sh]
          readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 1, timeoutSeconds: 3}
          volumeMounts: [{name: scripts, mountPath: /scripts}, {name: data, mountPath: /data}]
      volumes: [{name: scripts, configMap: {name: postgres}}, {name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: reports}
spec: {clusterIP: 10.96.0.16, selector: {app: reports}, ports: [{port: 5432}]}
---
# The client of both.
apiVersion: apps/v1
kind: Deployment
metadata: {name: pgbench}
spec:
  replicas: 0
  selector: {matchLabels: {app: pgbench}}
  template:
    metadata: {labels: {app: pgbench}}
    spec:
      containers:
        - name: app
          image: lab.local/postgres:lab
          volumeMounts: [{name: scripts, mountPath: /scripts}]
      volumes: [{name: scripts, configMap: {name: postgres}}]
---
# Nobody uses these two NodePorts.
apiVersion: v1
kind: Service
metadata: {name: shop-by-hand}
spec: {type: NodePort, selector: {app: shop}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: retired}
spec: {type: NodePort, selector: {app: retired}, ports: [{port: 80}]}
