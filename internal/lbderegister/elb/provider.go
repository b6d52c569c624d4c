// Package elb takes targets out of AWS's application, network and classic load balancers.
//
// No call says which groups hold an instance, and an account's calls are few. So one agent scans
// ahead of time and shares a record of hints, and a drain reads afresh the groups that it names.
package elb

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/aws/awsclient"
	"github.com/nodeagent/nodeagent/internal/config"
	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

const (
	providerName = "aws"
	// hintTimeout bounds a call that a drain can do without.
	hintTimeout = 3 * time.Second
)

// Provider is the lbderegister.Provider for one instance.
type Provider struct {
	api      api
	settings config.AWS
	cluster  Cluster
	log      *slog.Logger
	zones    *zones
	// freshAttributes has a search read each group's attributes again.
	freshAttributes bool

	mu sync.Mutex
	// known is the latest record. It stays compressed, as an idle agent has no use for it.
	known    []byte
	complete bool
	vpc      string
	// subject is that of the last search.
	subject lbderegister.Subject
	// held are the groups that this agent has seen its node in, whatever the record says.
	held map[string]*group
	// looked are the groups read since Find began, and whether each held the subject.
	looked map[string]bool
	// deferred are the groups that Find has left to FindNew.
	deferred []string
	warnings []string
	problem  error
	logged   map[string]bool
}

var _ lbderegister.Provider = (*Provider)(nil)

// New makes no call. The provider works at once, and faster once Learn has run.
func New(client *awsclient.Client, settings config.AWS, cluster Cluster, log *slog.Logger) *Provider {
	return &Provider{
		api:      api{Client: client, queue: &callQueue{}},
		settings: settings,
		cluster:  cluster,
		log:      log,
		zones:    newZones(client.Instance, cluster),
		held:     map[string]*group{},
		looked:   map[string]bool{},
		logged:   map[string]bool{},
	}
}

// Name is "aws" for all three kinds of balancer.
func (p *Provider) Name() string { return providerName }

// Warnings lists what Learn has found that will lose requests however well a drain goes.
func (p *Provider) Warnings() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return append([]string(nil), p.warnings...)
}

// remember keeps a record for the next drain, unless it knows less than the one at hand.
func (p *Provider) remember(data []byte, complete bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if complete || !p.complete {
		p.known, p.complete = data, complete
	}
}

// knownRecord returns the caller's own copy of what is known.
func (p *Provider) knownRecord() *record {
	p.mu.Lock()
	data := p.known
	p.mu.Unlock()
	rec, _ := decode(data)
	return rec
}

// ownVPC is empty while the metadata service does not tell.
func (p *Provider) ownVPC(ctx context.Context) string {
	p.mu.Lock()
	vpc := p.vpc
	p.mu.Unlock()
	if vpc != "" {
		return vpc
	}
	vpc, err := p.api.VPC(ctx)
	if err != nil {
		if ctx.Err() == nil {
			p.warnOnce("cannot learn the VPC, so target groups of every VPC are searched", err)
		}
		return ""
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.vpc = vpc
	return vpc
}

func (p *Provider) warnOnce(message string, err error) {
	p.mu.Lock()
	seen := p.logged[message]
	p.logged[message] = true
	p.mu.Unlock()
	switch {
	case seen:
	case err != nil:
		p.log.Warn(message, "err", err)
	default:
		p.log.Warn(message)
	}
}
