package api

import (
	"fmt"
	"slices"
	"testing"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

func TestEachForeignFieldPassesOnlyAtItsNeutralValues(t *testing.T) {
	for _, field := range slices.Concat(unsupported, unsupportedStructure) {
		neutral, err := jsonv.Parse("[" + field.Neutral + "]")
		if err != nil || slices.Contains(harmless, field.Name) {
			t.Fatalf("%+v is also harmless, or: %v", field, err)
		}
		refusal := func(value any) error {
			f, err := Parse(t.Context(), fmt.Appendf(nil, `{%q: %s}`, field.Name, value))
			if err != nil {
				t.Fatal(err)
			}
			f.RefuseUnlessNeutral(field)
			return f.Err()
		}
		for _, value := range append(neutral.Items(), jsonv.NewNull()) {
			if err := refusal(value); err != nil {
				t.Error(err)
			}
		}
		if err := refusal("[7]"); err == nil || AsError(err).Param != field.Name {
			t.Errorf("%s gave %v", field.Name, err)
		}
	}
}
