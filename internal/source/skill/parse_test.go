package skill

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("---\nname: a\ndescription: Use when: asked\n  again\nlist:\n- x\n---\nBody")
	f.Add("\xff\xfe-\x00-\x00-\x00\n\x00")
	f.Fuzz(func(t *testing.T, file string) {
		front, _, err := parse([]byte(file))
		if err == nil && (front.Description == "" || strings.ContainsAny(string(front.Name+front.Description), "\r\n")) {
			t.Errorf("%q would not be one line of a catalog", front)
		}
	})
}
