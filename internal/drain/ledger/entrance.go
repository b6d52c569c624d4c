package ledger

// Entrance is what a drain saw of one port of the node.
type Entrance struct {
	Name string
	// Removed means that its balancers let go of it, or that the label asked them to.
	Removed bool
	// Stays means that it was left in its balancers, as they have no other target.
	Stays bool
	Traffic
}

// Entry is clean when the entrance was removed, nothing new arrives, and nothing in use was cut.
func (e Entrance) Entry() Entry {
	entry := Entry{Kind: KindEntrance, Name: e.Name}
	switch {
	case e.Stays:
		entry.Problems = []Problem{{NotRemoved, "stayed in its balancers, as no other node can take the traffic", "add a node, or bring one back, first"}}
	case !e.Removed:
		entry.Problems = []Problem{{NotRemoved, "was not taken out of its balancers in time", "see what the steps check, label and deregister waited for"}}
	default:
		entry.Problems = e.problems(
			"make that sender check /in-service on port 10290, or follow the label node.kubernetes.io/exclude-from-external-load-balancers, "+
				"or let the agent reach it (settings aws and haproxy)",
			"limit how long the balancer keeps a connection, or "+moreTime)
	}
	return entry
}
