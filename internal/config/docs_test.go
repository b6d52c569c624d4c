package config

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func keyPaths(node *yaml.Node, prefix string) []string {
	var paths []string
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		path := prefix + node.Content[i].Value
		paths = append(append(paths, path), keyPaths(node.Content[i+1], path+".")...)
	}
	return paths
}

func TestTheManualListsEveryKeyWithItsDefault(t *testing.T) {
	page, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	_, listing, _ := strings.Cut(string(page), "```yaml\n")
	listing, _, _ = strings.Cut(listing, "```")
	if documented, err := Read("", strings.NewReader(listing)); err != nil || !reflect.DeepEqual(documented, Default()) {
		t.Errorf("the manual's defaults are %+v, %v; want %+v", documented, err, Default())
	}

	all, err := Default().YAML()
	if err != nil {
		t.Fatal(err)
	}
	var inManual, inCode yaml.Node
	if yaml.Unmarshal([]byte(listing), &inManual) != nil || yaml.Unmarshal(all, &inCode) != nil {
		t.Fatal("a listing is not YAML")
	}
	for _, path := range keyPaths(inCode.Content[0], "") {
		if !slices.Contains(keyPaths(inManual.Content[0], ""), path) {
			t.Errorf("the manual lacks %s", path)
		}
	}
}
