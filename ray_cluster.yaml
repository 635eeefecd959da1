# A cluster on AWS: a head that only coordinates, GPU workers for models, and spot CPU workers for oracles.
# Replace every CHANGE-ME, run `make wheel`, then `ray up ray_cluster.yaml`. See docs/clusters.md.
cluster_name: mlip-lab
max_workers: 24
idle_timeout_minutes: 5
auth_mode: token # `ray up` makes one, and copies it to the nodes

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true # so run `ray up` from inside the VPC, or over your VPN
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # nothing but drivers runs here
    node_config:
      <<: &node
        ImageId: ami-CHANGE-ME # Ubuntu 24.04 with NVIDIA's driver, such as the Deep Learning Base AMI
        SubnetIds: [subnet-CHANGE-ME] # private, with a NAT gateway for the installs
        # It must admit only its own members, and SSH from your network. Ray's default admits SSH from anywhere.
        SecurityGroupIds: [sg-CHANGE-ME]
        # Every node needs your bucket. The head also starts instances, and passes them their role.
        IamInstanceProfile: {Name: CHANGE-ME}
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, Encrypted: true} # it holds the node's copy of the data
      InstanceType: r7i.2xlarge
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *node
      InstanceType: g6e.2xlarge
  oracle:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      <<: *node
      InstanceType: c7a.8xlarge
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/mlip-lab/dist: dist
  ~/mlip-lab/requirements.lock: requirements.lock

# Add your DFT code here. These replace Ray's defaults, which install a nightly Ray.
setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv
  - python3 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
  - ~/venv/bin/pip install --constraint ~/mlip-lab/requirements.lock ~/mlip-lab/dist/*.whl boto3
  - ~/venv/bin/pip install --force-reinstall --no-deps ~/mlip-lab/dist/*.whl # a new build may keep its version
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL= ray start --head --port=6379
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
