terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 5.0"
    }
  }
}

data "aws_partition" "current" {}

data "aws_caller_identity" "current" {}

locals {
  partition = data.aws_partition.current.partition
  account   = data.aws_caller_identity.current.account_id
}

resource "aws_iam_policy" "nodeagent" {
  name_prefix = "nodeagent-"
  description = "Lets nodeagent take a node out of its load balancers and complete its lifecycle hook"

  policy = jsonencode({
    "Version" : "2012-10-17",
    "Statement" : [
      {
        "Sid" : "Read",
        "Effect" : "Allow",
        "Action" : [
          "autoscaling:DescribeAutoScalingGroups",
          "autoscaling:DescribeAutoScalingInstances",
          "autoscaling:DescribeLifecycleHooks",
          "elasticloadbalancing:DescribeInstanceHealth",
          "elasticloadbalancing:DescribeLoadBalancerAttributes",
          "elasticloadbalancing:DescribeLoadBalancers",
          "elasticloadbalancing:DescribeTags",
          "elasticloadbalancing:DescribeTargetGroupAttributes",
          "elasticloadbalancing:DescribeTargetGroups",
          "elasticloadbalancing:DescribeTargetHealth"
        ],
        "Resource" : "*"
      },
      {
        "Sid" : "TargetGroups",
        "Effect" : "Allow",
        "Action" : [
          "elasticloadbalancing:DeregisterTargets",
          "elasticloadbalancing:RegisterTargets"
        ],
        "Resource" : "arn:${local.partition}:elasticloadbalancing:*:${local.account}:targetgroup/*"
      },
      {
        "Sid" : "ClassicLoadBalancers",
        "Effect" : "Allow",
        "Action" : [
          "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
          "elasticloadbalancing:RegisterInstancesWithLoadBalancer"
        ],
        "Resource" : "arn:${local.partition}:elasticloadbalancing:*:${local.account}:loadbalancer/*"
      },
      {
        "Sid" : "LifecycleHook",
        "Effect" : "Allow",
        "Action" : [
          "autoscaling:CompleteLifecycleAction",
          "autoscaling:RecordLifecycleActionHeartbeat"
        ],
        "Resource" : "arn:${local.partition}:autoscaling:*:${local.account}:autoScalingGroup:*:autoScalingGroupName/*"
      }
    ]
  })
}

resource "aws_autoscaling_lifecycle_hook" "nodeagent" {
  for_each = var.autoscaling_groups

  autoscaling_group_name = each.value
  name                   = var.hook_name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = var.heartbeat_timeout
  # ABANDON would skip the group's other hooks.
  default_result = "CONTINUE"
}

output "policy_arn" {
  description = "Attach this to the agent's role."
  value       = aws_iam_policy.nodeagent.arn
}
