# For teams with a work pool of their own, in place of `fscil up`:
#   FSCIL_STORE=s3://bucket/fscil FSCIL_WORK_POOL=my-pool prefect deploy --all
# The pool's workers need fscil installed, credentials in their environment, and RAY_ADDRESS for a shared cluster.
name: fscil
pull:
  - prefect.deployments.steps.set_working_directory: {directory: /tmp}  # the code is installed, not pulled

definitions:
  pool: &pool
    name: "{{ $FSCIL_WORK_POOL }}"

deployments:
  - name: default
    entrypoint: fscil.flows.stream.stream_flow
    parameters: {store: "{{ $FSCIL_STORE }}", stream: default}
    schedules: [{interval: 60}]
    work_pool: *pool
  - name: default
    entrypoint: fscil.flows.edit.edit_flow
    parameters: {store: "{{ $FSCIL_STORE }}", stream: default}
    work_pool: *pool
  - name: default
    entrypoint: fscil.flows.benchmark.benchmark_flow
    parameters: {store: "{{ $FSCIL_STORE }}"}
    work_pool: *pool
  - name: default
    entrypoint: fscil.flows.sweep.sweep_flow
    parameters: {store: "{{ $FSCIL_STORE }}"}
    work_pool: *pool
