# One pod thrashes, and another hangs on a lock that a third holds.
apiVersion: v1
kind: Pod
metadata: {name: orders-db-0, namespace: shop}
spec:
  automountServiceAccountToken: false
  initContainers:
    # It writes past the cache, so that the file's pages are charged to the container that reads them.
    - name: load
      image: workload:test
      command: [/bin/busybox, dd, if=/dev/zero, of=/data/orders.table, bs=1M, count=64, oflag=direct]
      volumeMounts: [{name: data, mountPath: /data}]
  containers:
    - name: db
      image: workload:test
      args: [scan, /data/orders.table, --random, --name=orders-db]
      resources: {limits: {memory: 32Mi}}
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Pod
metadata: {name: nightly-export, namespace: batch}
spec:
  automountServiceAccountToken: false
  containers:
    - name: export
      image: workload:test
      args: [held, flock, /locks/ledger.lock, --inside-micros=86400000000, --name=exporter]
      volumeMounts: [{name: locks, mountPath: /locks}]
  volumes: [{name: locks, hostPath: {path: /var/locks, type: DirectoryOrCreate}}]
---
# It takes turns at the lock until the other pod keeps it, so either may start first.
apiVersion: v1
kind: Pod
metadata: {name: checkout-0, namespace: shop}
spec:
  automountServiceAccountToken: false
  containers:
    - name: api
      image: workload:test
      args: [held, flock, /locks/ledger.lock, --outside-micros=100000, --name=checkout]
      volumeMounts: [{name: locks, mountPath: /locks}]
  volumes: [{name: locks, hostPath: {path: /var/locks, type: DirectoryOrCreate}}]
