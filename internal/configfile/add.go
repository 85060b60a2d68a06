package configfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/jsonc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// AddServers returns the content of a JSON config with more servers in it. All else stays as it is, comments too.
func AddServers(data []byte, servers rawjson.Object) ([]byte, error) {
	f, err := Parse(data, "")
	if err != nil {
		return nil, err
	}
	text := []byte(textfile.Decode(data))
	plain := jsonc.ToJSON(text) // which has each value where text has it
	start := bytes.IndexByte(plain, '{')
	if !json.Valid(plain) || !rawjson.IsObject(plain) {
		return nil, errors.New("servers can be added only to a JSON file")
	}
	into, indent := f.Root, "  "
	_, rooted := f.Servers()
	switch {
	case f.Root.Get("mcpServers") != nil:
		into, indent, start = f.Root.Object("mcpServers"), "    ", startOf(plain, "/mcpServers")
		if plain[start] != '{' || IsServer(into.JSON()) {
			return nil, errors.New("mcpServers: must be an object of servers by their names")
		}
	case rooted || !slices.ContainsFunc(f.Root, func(m rawjson.Member) bool { return IsServer(m.Value) }):
		servers = rawjson.Object{{Name: "mcpServers", Value: servers.JSON()}}
	}
	var lines []string
	for _, m := range servers {
		value, err := jsontext.AppendFormat(nil, m.Value, jsontext.WithIndentPrefix(indent), jsontext.WithIndent("  "), jsontext.AllowDuplicateNames(true))
		if err != nil {
			return nil, err
		}
		lines = append(lines, fmt.Sprintf("\n%s%s: %s", indent, rawjson.Quote(m.Name), value))
	}
	added := strings.Join(lines, ",")
	if len(into) > 0 {
		added += ","
	} else if text[start+1] == '}' {
		added += "\n" + indent[2:]
	}
	added = textfile.WithLineEnd(added, textfile.LineEnd(string(text)))
	return textfile.FormatOf(data).Encode(string(text[:start+1]) + added + string(text[start+1:])), nil
}

// startOf returns the offset of the first token of a value that valid JSON is known to have.
func startOf(plain []byte, at jsontext.Pointer) int {
	dec := jsontext.NewDecoder(bytes.NewReader(plain), jsontext.AllowDuplicateNames(true))
	for dec.StackPointer() != at {
		if _, err := dec.ReadToken(); err != nil {
			break
		}
	}
	return len(plain) - len(bytes.TrimLeft(plain[dec.InputOffset():], ": \t\r\n"))
}
