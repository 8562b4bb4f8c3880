# Workers of one model, a gateway and their scaling. Kafka, Redis, KEDA and Prometheus are yours.
# See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, gateway.yaml, scaling.yaml]

images:
  - name: sluice
    newName: registry.example.com/sluice
    newTag: 0.1.0

# Any option, as its variable. Changing one restarts the pods. scaling.yaml repeats the brokers, and names
# the topics of this namespace and model name.
configMapGenerator:
  - name: sluice
    literals:
      - SLUICE_BROKERS=kafka.kafka.svc:9092
      - SLUICE_NAMESPACE=llm
      - SLUICE_MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
      - SLUICE_SERVED_MODEL_NAME=smol
      - SLUICE_MAX_MODEL_LEN=4096
      - SLUICE_MAX_NUM_SEQS=64
      - SLUICE_KV_CACHE_MIB=2048
      - SLUICE_LOG_FORMAT=json
