# GPU machines on AWS: `ray up cluster/ray-launcher.yaml`, from the checkout, after the steps in docs/cluster.md.
# The launcher's security group opens SSH alone to the outside.
cluster_name: fscil
max_workers: 2

provider: {type: aws, region: us-east-1}
auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &machine
      InstanceType: g6.2xlarge
      ImageId: ami-REPLACE  # Ubuntu 24.04 with NVIDIA's driver
      IamInstanceProfile: {Name: fscil}  # a role that may use the store's bucket, and start workers
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  worker:
    min_workers: 2  # a base session uses the GPUs that it finds, and does not ask for more
    max_workers: 2
    resources: {}
    node_config: *machine

file_mounts:
  ~/dist: dist
  ~/.ray/auth_token: ~/.ray/auth_token

setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv g++
  - python3 -m venv ~/venv && ~/venv/bin/pip install "$(ls ~/dist/fscil-*.whl)[all]" 'aiobotocore[boto3]'
  - grep -q RAY_AUTH_MODE ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port 6379 --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address $RAY_HEAD_IP:6379
