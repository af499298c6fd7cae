# GPU VMs on AWS, for inventories/from_terraform.py or inventories/aws_vms.py. See docs/guides/cloud.md.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

variable "key_name" {
  description = "An EC2 key pair."
  type        = string
}

variable "security_group_id" {
  description = "A group of the default VPC that lets your SSH in."
  type        = string
}

variable "user_data_file" {
  description = "What `cudaup cloud-init` printed, for VMs that install at first boot."
  type        = string
  default     = null
}

variable "own_user_data_file" {
  description = "A cloud-config or script of your own, to join with that."
  type        = string
  default     = null
}

locals {
  # With cudaup's part last, it adds to the keys of yours. cloud-init tells each part's type itself.
  parts = [
    for path in compact([var.own_user_data_file, var.user_data_file]) :
    "--next-part\nContent-Transfer-Encoding: base64\n\n${filebase64(path)}\n"
  ]
  user_data = <<-END
    Content-Type: multipart/mixed; boundary="next-part"
    MIME-Version: 1.0

    ${join("", local.parts)}--next-part--
  END
}

data "aws_ami" "ubuntu" {
  owners      = ["099720109477"] # Canonical
  most_recent = true
  filter {
    name   = "name"
    values = ["ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*"]
  }
}

resource "aws_instance" "gpu" {
  count                  = 2
  ami                    = data.aws_ami.ubuntu.id
  instance_type          = "g5.xlarge"
  key_name               = var.key_name
  vpc_security_group_ids = [var.security_group_id]
  user_data_base64       = length(local.parts) == 0 ? null : base64gzip(local.user_data)
  tags                   = { Name = "gpu${count.index}", cudaup = "true" }

  root_block_device {
    volume_size = 100 # The image's 8 GB cannot hold CUDA and a framework.
  }

  lifecycle {
    ignore_changes = [ami] # A newer image would otherwise replace the VMs.
  }
}

output "gpu_hosts" {
  value = {
    for vm in aws_instance.gpu : vm.tags.Name => { ssh_hostname = vm.public_ip, ssh_user = "ubuntu" }
  }
}
