package healthcheck

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/nodeagent/nodeagent/internal/netfilter"
)

const (
	lastRulesName = "nodeagent-shutdown"
	// lastRulesTime bounds the harm if the machine stays on after all, and no agent is there to see it.
	lastRulesTime = 5 * time.Minute
	mostCheckers  = 256
)

// OutlastAgent is for the end of a shutdown's drain. The agent stops well before the network does,
// and a balancer whose checks passed meanwhile would take the node back just as it goes off.
// So the kernel alone goes on refusing the ports that are refused, and those who have checked the others.
func (c *Checks) OutlastAgent() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gate == nil {
		return
	}
	if err := c.gate.addLastRules(c.wanted); err != nil {
		c.notes.Add(fmt.Sprintf("health checks may pass again until the machine is off: %v", err))
	}
}

func (g *gate) addLastRules(wanted Wanted) error {
	refusedPorts, checkedPorts, err := wanted.addresses()
	if err != nil {
		return err
	}
	t, err := netfilter.OpenLastingTable(lastRulesName)
	if err != nil {
		return err
	}
	defer t.Leave()
	var refused, checked, spared, checkers byFamily
	chains := deliveredChains(t)
	for i, f := range netfilter.Families {
		refused[i] = t.Set("refused-"+f.Name, lastRulesTime, f.Addr, nftables.TypeInetService)
		checked[i] = t.Set("checked-"+f.Name, lastRulesTime, f.Addr, nftables.TypeInetService)
		spared[i], checkers[i] = t.Set("spared-"+f.Name, 0, f.Addr), t.Set("checkers-"+f.Name, 0, f.Addr)
		for _, chain := range chains {
			t.Rule(chain, f.Source(), netfilter.In(spared[i]), netfilter.Verdict(expr.VerdictAccept))
			refuse(t, chain, f.Dialled(), netfilter.In(refused[i]))
			refuse(t, chain, f.Source(), netfilter.In(checkers[i]), f.Dialled(), netfilter.In(checked[i]))
		}
	}
	g.mu.Lock()
	seen := slices.Collect(maps.Keys(g.checkers))
	g.mu.Unlock()
	return errors.Join(fillAddrs(t, spared, wanted.Spared), fillAddrs(t, checkers, seen), fill(t, refused, refusedPorts), fill(t, checked, checkedPorts), t.Commit())
}

// removeLastRules leaves errors be, as the rules expire.
func removeLastRules() {
	if t, err := netfilter.OpenLastingTable(lastRulesName); err == nil {
		t.Close()
	}
}
