AWSTemplateFormatVersion: "2010-09-09"
Description: nodeagent's IAM policy, and its termination hook on one Auto Scaling group

Parameters:
  AutoScalingGroupName:
    Type: String
    Default: ""
    Description: The group that gets the hook. Leave it empty for the policy alone.
  HookName:
    Type: String
    Default: nodeagent
    Description: Must equal aws.lifecycleHook in the agent's settings.
  HeartbeatTimeout:
    Type: Number
    Default: 120
    MinValue: 30
    MaxValue: 7200
    Description: Seconds that an instance waits for an agent that has died. A drain can last 100 times as long.
  CreatePolicy:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Set to false in the stacks of further groups.

Conditions:
  WithHook: !Not [!Equals [!Ref AutoScalingGroupName, ""]]
  WithPolicy: !Equals [!Ref CreatePolicy, "true"]

Resources:
  Policy:
    Type: AWS::IAM::ManagedPolicy
    Condition: WithPolicy
    Properties:
      Description: Lets nodeagent take a node out of its load balancers and complete its lifecycle hook
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Read
            Effect: Allow
            Action:
              - autoscaling:DescribeAutoScalingGroups
              - autoscaling:DescribeAutoScalingInstances
              - autoscaling:DescribeLifecycleHooks
              - elasticloadbalancing:DescribeInstanceHealth
              - elasticloadbalancing:DescribeLoadBalancerAttributes
              - elasticloadbalancing:DescribeLoadBalancers
              - elasticloadbalancing:DescribeTags
              - elasticloadbalancing:DescribeTargetGroupAttributes
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
            Resource: "*"
          - Sid: TargetGroups
            Effect: Allow
            Action:
              - elasticloadbalancing:DeregisterTargets
              - elasticloadbalancing:RegisterTargets
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
          - Sid: ClassicLoadBalancers
            Effect: Allow
            Action:
              - elasticloadbalancing:DeregisterInstancesFromLoadBalancer
              - elasticloadbalancing:RegisterInstancesWithLoadBalancer
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*
          - Sid: LifecycleHook
            Effect: Allow
            Action:
              - autoscaling:CompleteLifecycleAction
              - autoscaling:RecordLifecycleActionHeartbeat
            Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*

  Hook:
    Type: AWS::AutoScaling::LifecycleHook
    Condition: WithHook
    Properties:
      AutoScalingGroupName: !Ref AutoScalingGroupName
      LifecycleHookName: !Ref HookName
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      HeartbeatTimeout: !Ref HeartbeatTimeout
      # ABANDON would skip the group's other hooks.
      DefaultResult: CONTINUE

Outputs:
  PolicyArn:
    Condition: WithPolicy
    Description: Attach this to the agent's role.
    Value: !Ref Policy
