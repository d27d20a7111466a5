package mpi

import "testing"

func TestOnlyABindingThatNobodyAskedForIsUndone(t *testing.T) {
	for _, c := range []struct {
		launched, name, value string
		want                  bool
	}{
		{"", "", "", false},
		{"1", "", "", true},
		{"1", "rmaps_base_mapping_policy", "node", true},
		{"1", "rmaps_base_mapping_policy", "numa", false},
		{"1", "rmaps_base_mapping_policy", "slot:PE=4", false},
		{"1", "hwloc_base_binding_policy", "core", false},
	} {
		settings := map[string]string{"OMPI_MCA_orte_bound_at_launch": c.launched, "OMPI_MCA_" + c.name: c.value}
		if got := boundByDefault(func(name string) string { return settings[name] }); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
