package configfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// spellings gives toolmux's key for each folded key that means the same in some client.
var spellings = map[string]string{
	"type": "type", "transport": "type", "transporttype": "type",
	"command": "command", "cmd": "command", "args": "args",
	"cwd": "cwd", "workingdirectory": "cwd", "workingdir": "cwd",
	"env": "env", "environment": "env", "envs": "env", "envfile": "envFile",
	"inheritenv": "inheritEnv", "envvars": "inheritEnv", "envkeys": "inheritEnv",
	"url": "url", "serverurl": "url", "httpurl": "url", "uri": "url",
	"headers": "headers", "httpheaders": "headers", "envhttpheaders": "envHttpHeaders", "oauth": "oauth",
	"enabled": "enabled", "disabled": "disabled", "prefix": "prefix", "protocolversion": "protocolVersion",
	"startuptimeoutms": "timeout", "connectiontimeout": "timeout", "calltimeout": "callTimeout", "idletimeout": "idleTimeout",
	"tools": "tools", "includetools": "includeTools", "enabledtools": "includeTools", "allowedtools": "includeTools", "availabletools": "includeTools",
	"excludetools": "excludeTools", "disabledtools": "excludeTools",
}

// narrowingKeys turn a server or some of its tools off.
var narrowingKeys = []string{"tools", "includeTools", "excludeTools", "enabled", "disabled"}

// oauthSpellings gives the key inside "oauth" for what some clients keep beside it.
var oauthSpellings = map[string]string{"scopes": "scopes", "oauthclientid": "clientId", "oauthclientsecret": "clientSecret", "oauthresource": "resource"}

// A translation is one server's entry on its way into toolmux's spelling.
type translation struct {
	file   *File
	server string
	out    rawjson.Object
	err    error
}

// Entry returns a server's entry with toolmux's keys and units in place of its client's, and with
// its variables unexpanded. A key may occur twice. After an error, it returns what it could read.
func (f *File) Entry(server rawjson.Member) (rawjson.Object, error) {
	o, err := rawjson.ParseObject(server.Value)
	if err != nil {
		return nil, errors.New("the entry must be an object")
	}
	t := &translation{file: f, server: server.Name}
	for _, m := range o {
		inner := asObject(m.Value)
		if inner == nil || m.Name != "transport" && m.Name != "command" {
			t.member(m)
			continue
		}
		for _, m := range inner { // Cline may nest everything under transport, and Zed a command's parts under command
			if m.Name == "path" {
				m.Name = "command"
			}
			t.member(m)
		}
	}
	// An entry has one error, and a variable that is not set must not hide a fault of its filter.
	later := func(m rawjson.Member) bool {
		return !slices.Contains(narrowingKeys, m.Name) && spellings[Fold(m.Name)] != ""
	}
	return slices.Concat(t.out.Drop(later), t.out.Drop(func(m rawjson.Member) bool { return !later(m) })), t.err
}

func (t *translation) add(key string, value json.RawMessage) {
	t.out = append(t.out, rawjson.Member{Name: key, Value: value})
}

func (t *translation) addInside(key, inner string, value json.RawMessage) {
	t.add(key, rawjson.Object{{Name: inner, Value: value}}.JSON())
}

func (t *translation) fail(key string, err error) {
	if err != nil && t.err == nil {
		t.err = fmt.Errorf("%s: %w", key, err)
	}
}

func (t *translation) warn(format string, args ...any) {
	t.file.warn("server %q: %s", t.server, fmt.Sprintf(format, args...))
}

func (t *translation) member(m rawjson.Member) {
	switch key := Fold(m.Name); {
	case rawjson.IsNull(m.Value):
	case spellings[key] != "":
		t.add(spellings[key], t.variables(spellings[key], m.Value))
	case oauthSpellings[key] != "":
		t.addInside("oauth", oauthSpellings[key], t.variables(m.Name, m.Value))
	case key == "auth": // only Cursor's object says how to sign in
		if rawjson.IsObject(m.Value) {
			t.add("oauth", m.Value)
		}
	case key == "bearertokenenvvar":
		if m.Value[0] != '"' {
			t.fail(m.Name, errors.New("must be a string"))
		}
		t.addInside("headers", "Authorization", rawjson.Quote("Bearer {env:"+rawjson.Unquote(m.Value)+"}"))
	case key == "requestoptions":
		t.requestOptions(asObject(m.Value))
	case key == "timeout":
		t.timeout(m)
	case key == "startuptimeoutsec":
		t.addDuration("timeout", t.duration(m, time.Second))
	case key == "tooltimeoutsec":
		t.addDuration("callTimeout", t.duration(m, time.Second))
	case key == "uses":
		t.fail(m.Name, errors.New("only Continue can fetch a block from its hub; write the server out"))
	case key == "headershelper" || key == "apikey" || strings.Contains(key, "timeout") && Near(m.Name, []string{"timeout", "callTimeout", "idleTimeout"}) == "":
		t.warn("toolmux does not know %q, and passes it over", m.Name)
	default:
		t.add(m.Name, m.Value)
	}
}

// requestOptions reads Continue's settings for HTTP.
func (t *translation) requestOptions(options rawjson.Object) {
	for _, m := range options {
		if m.Name == "headers" {
			t.member(m)
		} else {
			t.warn("toolmux does not know %q, and passes it over", "requestOptions."+m.Name)
		}
	}
}

func (t *translation) duration(m rawjson.Member, unit time.Duration) time.Duration {
	d, err := Duration(m.Value, unit)
	t.fail(m.Name, err)
	return d
}

func (t *translation) addDuration(key string, d time.Duration) {
	t.add(key, strconv.AppendFloat(nil, float64(d)/float64(time.Millisecond), 'f', -1, 64))
}

// longestInSeconds is the most that Cline and Roo take.
const longestInSeconds = 3600

// timeout reads the one key whose unit differs by client, and says so where the unit is in doubt.
func (t *translation) timeout(m rawjson.Member) {
	if phases := asObject(m.Value); phases != nil { // opencode's
		var start time.Duration
		for _, phase := range phases {
			if d := t.duration(phase, time.Millisecond); phase.Name == "startup" || phase.Name == "catalog" {
				start += d
			} else {
				t.addDuration("callTimeout", d)
			}
		}
		t.addDuration("timeout", start)
		return
	}
	n, _ := number(m.Value)
	dialect, unit := &t.file.Dialect, time.Millisecond
	if dialect.Seconds && (!dialect.Guessed || n <= longestInSeconds) {
		unit = time.Second
	}
	d := t.duration(m, unit)
	switch {
	case unit == time.Second && n >= 1000:
		t.warn("timeout %v is read as seconds, as %s does, which makes %v", n, dialect.Name, d)
	case unit == time.Millisecond && (dialect.Seconds || n > 0 && n < 1000):
		t.warn("timeout %v is read as milliseconds, which makes %v; some clients mean seconds", n, d)
	}
	t.addDuration("timeout", d)
}

var (
	shellEcho    = regexp.MustCompile(`\$\(echo +"?\$\{?(\w+)\}?"?\)`)
	wholeVar     = regexp.MustCompile(`^(\w+ )?\$[A-Z][A-Z_0-9]+$`)
	otherVarForm = regexp.MustCompile(`\$\{|%[A-Z][A-Z_0-9]{2,}%`)
)

// variables returns a value with its client's variables in a form that toolmux has. It
// warns of text that looks like a variable and is none, but never quotes it: it may be a secret.
func (t *translation) variables(key string, value json.RawMessage) json.RawMessage {
	if !slices.ContainsFunc(value, func(c byte) bool { return c == '$' || c == '%' }) {
		return value
	}
	return rawjson.MapStrings(value, func(s string) string {
		if t.file.Dialect.runsShell {
			s = shellEcho.ReplaceAllString(s, "$${$1}")
			if strings.Contains(s, "$(") {
				t.fail(key, errors.New("toolmux runs no $(command); use ${NAME} or ${file:PATH}"))
			}
		}
		_, rest := cutHome(s)
		if otherVarForm.MatchString(reference().ReplaceAllString(s, "")) || !t.file.Dialect.BareVars && wholeVar.MatchString(rest) {
			t.warn("%s has text that looks like a variable, and is passed on as it is; a variable is written ${NAME}", key)
		}
		return s
	})
}
