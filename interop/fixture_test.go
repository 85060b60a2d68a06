package interop

import "testing"

var fixtureLimits = map[string]func(t *testing.T, fixture target, fault string){}
