package elb

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// smallAccount is how many groups are cheaper to read than to choose among.
	smallAccount = 30
	tagsLast     = 6 * time.Hour
)

// listGroups brings the record's list of groups up to date, without reading their targets.
// Where a listing fails, the groups that were known stay.
func (p *Provider) listGroups(ctx context.Context, a api, rec *record) (targetGroupErr, classicErr error) {
	var (
		wg                     sync.WaitGroup
		targetGroups, classics []*group
		bindings               []Binding
		bindingsErr            error
		attached               []string
	)
	hints, cancel := context.WithTimeout(ctx, hintTimeout)
	defer cancel()
	wg.Go(func() { targetGroups, targetGroupErr = a.listTargetGroups(ctx) })
	wg.Go(func() { classics, classicErr = a.listClassic(ctx, rec) })
	wg.Go(func() { bindings, bindingsErr = p.cluster.Bindings(hints) })
	wg.Go(func() { attached = p.attachedGroups(hints) })
	wg.Go(func() { rec.VPC = cmp.Or(p.ownVPC(hints), rec.VPC) })
	wg.Wait()

	rec.merge(slices.Concat(targetGroups, classics), func(g *group) bool {
		return g.Kind == classic && classicErr != nil || g.Kind != classic && targetGroupErr != nil
	})
	if targetGroupErr != nil {
		rec.addBare(slices.Concat(p.settings.TargetGroups, attached), network)
	}
	if classicErr != nil {
		rec.addBare(p.settings.ClassicLoadBalancers, classic)
	}
	if bindingsErr == nil {
		rec.bind(bindings)
		rec.BoundAt = time.Now().Unix()
	} else if ctx.Err() == nil {
		p.warnOnce("cannot list the TargetGroupBindings, so their groups may be found late, and pods wait longer", bindingsErr)
	}
	for _, g := range rec.Groups {
		g.attached = slices.Contains(attached, g.ID)
	}
	rec.Groups = slices.DeleteFunc(rec.Groups, func(g *group) bool {
		return rec.VPC != "" && g.VPC != "" && g.VPC != rec.VPC && !p.named(g)
	})
	return targetGroupErr, classicErr
}

// attachedGroups returns the IDs of the groups that the instance's Auto Scaling group feeds.
func (p *Provider) attachedGroups(ctx context.Context) []string {
	const failed = "cannot ask which balancers the Auto Scaling group feeds, so they may be found late"
	member, err := p.api.Membership(ctx)
	if err != nil {
		p.warnOnce(failed, err)
	}
	if member.Group == "" {
		return nil
	}
	asg, err := p.api.AutoScalingGroup(ctx, member.Group)
	if err != nil {
		p.warnOnce(failed, err)
	}
	return slices.Concat(asg.TargetGroupARNs, asg.LoadBalancerNames)
}

// tag reads the tags that are missing or older than maxAge, where they can rule a group out or in.
func (p *Provider) tag(ctx context.Context, a api, rec *record, maxAge time.Duration) {
	var targetGroups, classics []*group
	for _, g := range rec.Groups {
		switch {
		case g.TaggedAt != 0 && age(g.TaggedAt) < maxAge:
		case g.Kind != classic:
			targetGroups = append(targetGroups, g)
		case p.settings.ClusterName != "" && g.Nodes.count() > 0:
			classics = append(classics, g)
		}
	}
	if p.settings.ClusterName == "" && len(targetGroups) <= smallAccount {
		return
	}
	err := cmp.Or(a.readTags(ctx, targetGroups), a.readTags(ctx, classics))
	if err != nil && !outOfTime(ctx, err) {
		p.warnOnce("cannot read the balancers' tags, so other clusters' groups are searched too", err)
	}
}

// merge replaces the groups with those listed, carrying over what is known of each.
func (r *record) merge(listed []*group, keepUnlisted func(*group) bool) {
	old := make(map[string]*group, len(r.Groups))
	for _, g := range r.Groups {
		old[g.ID] = g
	}
	for _, g := range listed {
		was := old[g.ID]
		if was == nil {
			continue
		}
		delete(old, g.ID)
		g.Owners, g.TaggedAt, g.Services, g.ManyHealthy = was.Owners, was.TaggedAt, was.Services, was.ManyHealthy && !g.Empty
		if g.Balancer == was.Balancer {
			g.Attributes = was.Attributes
		}
		if g.Kind != classic {
			g.ReadAt, g.Nodes, g.Addrs, g.TooManyAddrs, g.Empty = was.ReadAt, was.Nodes, was.Addrs, was.TooManyAddrs, was.Empty
		}
	}
	for _, g := range r.Groups {
		if old[g.ID] != nil && keepUnlisted(g) {
			listed = append(listed, g)
		}
	}
	r.Groups = listed
}

// addBare adds the groups of one kind that are known only by ID.
func (r *record) addBare(ids []string, k kind) {
	for _, id := range ids {
		if g := bareGroup(id); g.Kind == k && !slices.ContainsFunc(r.Groups, func(g *group) bool { return g.ID == id }) {
			r.Groups = append(r.Groups, g)
		}
	}
}

func (r *record) bind(bindings []Binding) {
	byARN, byName := map[string]*group{}, map[string]*group{}
	for _, g := range r.Groups {
		if g.Services = nil; g.Kind != classic {
			byARN[g.ID], byName[g.name()] = g, g
		}
	}
	r.Unreachable, r.Unlisted = nil, map[string][]string{}
	for _, b := range bindings {
		g := byARN[b.ARN]
		if b.ARN == "" && b.RoleARN == "" { // Under another role, a name may mean another account's group.
			g = byName[b.Name]
		}
		if g != nil {
			g.Services = append(g.Services, serviceKey(b.Namespace, b.Service))
			continue
		}
		id := cmp.Or(b.ARN, b.Name)
		if b.RoleARN != "" {
			r.Unreachable = append(r.Unreachable, id)
		}
		if b.TargetType != "instance" {
			r.Unlisted[id] = append(r.Unlisted[id], serviceKey(b.Namespace, b.Service))
		}
	}
}

func serviceKey(namespace, name string) string { return namespace + "/" + name }

func age(unix int64) time.Duration { return time.Since(time.Unix(unix, 0)) }
