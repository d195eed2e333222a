#pragma once

#include <string_view>

namespace tensorstash::daemon {

constexpr std::string_view style_sheet = R"css(
:root { color-scheme: light dark; --page: #f4f5f7; --panel: #fff; --ink: #1b2028; --soft: #5b6572; --line: #e0e3e8;
  --blue: #1f66d0; --pale: #9cbfef; --orange: #c25a00; --good: #17753c; --bad: #bd2424 }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151a; --panel: #1b2028; --ink: #e6e9ee; --soft: #99a3b1; --line: #303743;
    --blue: #6aa5fa; --pale: #39588a; --orange: #f2a051; --good: #5fcf88; --bad: #ff8585 }
}
* { box-sizing: border-box }
body { margin: 0 auto; max-width: 72rem; padding: 1rem; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums }
header { display: flex; flex-wrap: wrap; align-items: baseline; gap: .2rem 1rem; margin: .4rem 0 1rem }
header nav { margin-left: auto; display: flex; gap: 1rem }
h1 { margin: 0; font-size: 1.4rem }
h2 { margin: 0 0 .3rem; font-size: .9rem; color: var(--soft) }
p { margin: 0 }
a { color: var(--blue) }
bdi { overflow-wrap: anywhere; white-space: pre-wrap }
section, .alarm { margin-bottom: .75rem; padding: .8rem 1rem; min-width: 0; background: var(--panel);
  border: 1px solid var(--line); border-radius: .5rem }
.alarm { border-color: var(--bad); color: var(--bad) }
.cards { display: grid; grid-template-columns: repeat(4, 1fr); column-gap: .75rem }
#space { grid-column: 1 / -1 }
.figure { font-size: 1.5rem; font-weight: 600; white-space: nowrap }
.note, .figure small { font-size: .85rem; font-weight: 400; color: var(--soft) }
.good { color: var(--good) } .bad { color: var(--bad) }
.read, .kept { color: var(--blue) } .written { color: var(--orange) } .evictable { color: var(--pale) }
.bar { display: block; width: 100%; height: .6rem; margin: .4rem 0; border-radius: .3rem; background: var(--line);
  fill: currentColor }
.keys { display: flex; flex-wrap: wrap; gap: 0 1.2rem }
.keys i { display: inline-block; width: .65rem; height: .65rem; margin-right: .35rem; border-radius: .15rem;
  background: currentColor }
.chart { display: grid; grid-template-columns: auto 1fr; gap: .4rem .6rem; margin-top: 1rem }
.chart svg { width: 100%; height: 10rem; overflow: visible }
.chart path, .chart polyline { fill: none; stroke: var(--line); vector-effect: non-scaling-stroke }
.chart polyline { stroke: currentColor; stroke-width: 2; stroke-linejoin: round; stroke-linecap: round }
.rates, .times { display: flex; justify-content: space-between; white-space: nowrap }
.rates { flex-direction: column; text-align: right; line-height: 0 }
.times { grid-column: 2 }
table { width: 100%; border-collapse: collapse }
th, td { padding: .35rem 0 .35rem 1.4rem; text-align: left; vertical-align: top; white-space: nowrap }
th { font-size: .8rem; color: var(--soft) }
td { border-top: 1px solid var(--line) }
tr > :first-child { width: 100%; padding-left: 0; white-space: normal }
td + td bdi { display: inline-block; width: max-content; max-width: 14rem; vertical-align: top }
#clients tr > :first-child { width: 30% }
#clients td + td bdi { display: inline }
table + .note { margin-top: .4rem }
.number { text-align: right }
@media (max-width: 46rem) {
  body { padding: .6rem }
  .cards { grid-template-columns: repeat(2, 1fr) }
  .figure { font-size: 1.25rem }
  th, td { padding-left: .7rem }
  td + td bdi { max-width: 6rem }
  .optional { display: none }
}
)css";

}  // namespace tensorstash::daemon
