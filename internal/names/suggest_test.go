package names

import "testing"

func TestDistance(t *testing.T) {
	for pair, want := range map[[2]string]int{
		{"", ""}: 0, {"", "env"}: 3, {"args", "args"}: 0, {"args", "arg"}: 1, {"args", "orgs"}: 1, {"args", "rags"}: 1, {"args", "arsg"}: 1,
		{"args", "rasg"}: 2, {"args", "srga"}: 2, {"kitten", "sitting"}: 3,
	} {
		if there, back := Distance(pair[0], pair[1]), Distance(pair[1], pair[0]); there != want || back != want {
			t.Errorf("%q: got %d and %d, want %d", pair, there, back, want)
		}
	}
}
