variable "autoscaling_groups" {
  description = "The names of the groups that get the hook. The keys are yours to choose, and must be known at plan time."
  type        = map(string)
  default     = {}
}

variable "hook_name" {
  description = "Must equal aws.lifecycleHook in the agent's settings."
  type        = string
  default     = "nodeagent"
}

variable "heartbeat_timeout" {
  description = "Seconds that an instance waits for an agent that has died. A drain can last 100 times as long."
  type        = number
  default     = 120

  validation {
    condition     = var.heartbeat_timeout >= 30 && var.heartbeat_timeout <= 7200
    error_message = "Auto Scaling accepts 30 to 7200 seconds."
  }
}
