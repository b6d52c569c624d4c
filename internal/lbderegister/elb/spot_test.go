package elb_test

import (
	"log/slog"

	"github.com/nodeagent/nodeagent/internal/cloud/aws"
	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
	"github.com/nodeagent/nodeagent/internal/trigger"
)

func init() {
	elb.SpotTrigger = func(client *awsclient.Client) trigger.Trigger {
		return aws.Triggers(client, config.AWS{Spot: true}, false, slog.New(slog.DiscardHandler))[trigger.Spot]
	}
}
