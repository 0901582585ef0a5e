# What jq has and jaq lacks, or has otherwise.
def join($separator):
  [.[] | if . == null then "" elif isarray or isobject then error("cannot join a list or a map") else tostring end]
  | if . == [] then "" else reduce .[1:][] as $piece (.[0]; . + ($separator + $piece)) end;
def from_entries:
  reduce .[] as $entry ({};
    . + {($entry | .key // .k // .name // .Name // .Key // .K | tostring):
          ($entry | if has("value") then .value else .v // .Value end)});
def with_entries(f): to_entries | map(f) | from_entries;
def del(f): delpaths([path(f)]);
def flatten($depth): [.[] | if isarray and $depth > 0 then flatten($depth - 1)[] end];
def flatten: flatten(infinite);
def _reverse: reverse;
def _ltrimstr($prefix): ltrimstr($prefix);
def _rtrimstr($suffix): rtrimstr($suffix);
def reverse: if isstring then explode | _reverse | implode elif . == null then [] else _reverse end;
def ltrimstr($prefix): if isstring and ($prefix | isstring) then _ltrimstr($prefix) end;
def rtrimstr($suffix): if isstring and ($suffix | isstring) then _rtrimstr($suffix) end;
def todate: floor | todateiso8601;
def leaf_paths: paths(scalars);
def IN(values): . as $value | any(values; . == $value);
def IN(source; values): any(source | IN(values); .);
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def @base64d: tostring | . + "=" * (3 - (length + 3) % 4) | decode_base64;
def @csv: map(if isstring then "\"\(split("\"") | join("\"\""))\"" end) | join(",");
def @tsv:
  def escape($from; $to): split($from) | join($to);
  map(if isstring then escape("\\"; "\\\\") | escape("\t"; "\\t") | escape("\n"; "\\n") | escape("\r"; "\\r") end)
  | join("\t");
