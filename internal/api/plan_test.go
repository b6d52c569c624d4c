package api

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestAPlanIsCutToFitAndKeepsEveryPod(t *testing.T) {
	for _, c := range []struct {
		pods, nameLength, textLength int
		shortened                    bool
	}{{110, 50, 70, false}, {110, 63, 5000, true}, {110, 253, 5000, true}, {250, 50, 70, true}} {
		text := strings.Repeat("x", c.textLength)
		plan := Plan{Risks: []string{text}}
		for i := range c.pods {
			plan.Pods = append(plan.Pods, PlannedPod{
				Namespace: "production", Name: fmt.Sprintf("%0*d", c.nameLength, i), Method: MethodEvict, Order: 1,
				Controller: "ReplicaSet", EmptyDir: true, Why: text, Risks: []string{text, text},
			})
		}
		fitted := plan.Fit()
		encoded, _ := json.Marshal(fitted)
		if len(encoded) > MaxPlanSize || len(fitted.Pods) != c.pods || fitted.Shortened != c.shortened || !fitted.Pods[0].EmptyDir {
			t.Errorf("%+v: got %d bytes, %d pods, shortened %t", c, len(encoded), len(fitted.Pods), fitted.Shortened)
		}
		if plan.Pods[0].Risks[0] != text {
			t.Errorf("%+v: the original was changed", c)
		}
	}
}
