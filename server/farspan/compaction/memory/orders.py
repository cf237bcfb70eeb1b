"""Wording that marks a standing order, in the languages that are known here.

It is one sign among others: see `journal` and `selection` for those that need no language.
"""

import re

from farspan.compaction.memory.record import MAYBE, RULE

_FLAGS = re.IGNORECASE | re.VERBOSE | re.MULTILINE
_CLAUSE = r"(?:^\W*|[,:;—–]\s*|\s-\s|\bplease\s+|^\W*(?:and|but|also|so|just)\s+)"
_STANDING = re.compile(
    _CLAUSE
    + r"""(?:never(?!\ mind)|always(?!\ (?:good|a|so)\b)
           |(?:do\ not|don['’]?t)(?!\ (?:worry|know|you))
           |avoid|refrain|under\ no|on\ no\ account|stick\ (?:to|with)|remember\ (?:that|to|this)
           |(?:whenever|(?:each|every|any)\ time|before|when|if)\ (?:you|i\ (?:ask|say))\b[^,.?]*,
            \ (?!i\b|it\b|that\b|we\b|the\b)\w+
           |only\ (?:ever|use)|use\ only|call\ me|address\ me|refer\ to\ me|hands\ off
           |(?:answer|reply|respond|write)\ (?:only\ )?in)\b
      | \b(?:must(?!\ have\ been)|mustn['’]t|shall|from\ (?:now|here|this\ point)\ on|going\ forward
           |henceforth|for\ the\ (?:rest|remainder)\ of\ (?:this|our|the)|at\ all\ times
           |until\ (?:further|i\ (?:say|tell))|no\ matter\ what|no\ exceptions
           |(?:no|any)\ circumstances?
           |not\ (?:allowed|permitted)|forbidden|prohibited|banned|off[ -]limits|mandatory|allergic
           |non-negotiable|should\ (?:never|always|only)|may\ (?:not|now|only)|scratch\ that
           |(?:is|are)\ (?:never\ |always\ |not\ )?to\ be|you(?:\ are|['’]re)\ (?:not|never)\ to
           |you\ (?:to\ )?(?:never|always)|without\ (?:asking|my|checking)|unless\ i
           |(?:every|each|all|any)\ (?:of\ )?(?:your\ )?(?:repl|answer|response|commit)\w*)\b
      | \b(?:important|constraint|requirement|policy|reminder|rule|remember)\W{0,2}:
      | 지\s?(?:마|말)|금지|반드시|절대|항상|앞으로|꼭\s|언제나|매번|무조건|명심|삼가|규칙
      | (?:이제|지금|오늘)부터|[할쓸줄둘을]\s?것\W*$|만\s?(?:사용|써|쓰|작성|답)
      | [어아해여]야\s?(?:만\s?)?(?:해|합|한|돼|됩)|안\s?(?:돼|됩|된)
      | 必须|不要|禁止|务必|永远|始终|必ず|絶対|ないで|常に
      | \b(?:nunca|siempre|sempre|jamais|toujours|niemals|immer|никогда|всегда|нельзя)\b
    """,
    _FLAGS,
)
_ORDER = re.compile(
    rf"""(?:{_CLAUSE}|\b(?:and|but|also|so|you|we|to)\s+)
         (?:never|always|do\ not|don['’]?t|avoid|make\ sure|ensure|remember)\b
      | ^\W*(?:please\s+|also,?\s+)?
        (?:only|keep|use|stop|leave|no|be\ sure|whenever|actually|ignore|forget|prefer
           |treat|limit)\b
      | ^\W*(?!(?:i|it|we|you|that|this|there|the|they|oh|so|and|but|what|how|now)\b)
        (?:\S+\s+){{0,5}}(?:every|each|all|only)\b
      | \b(?:no\ longer|change\ of\ plans?|should(?:\ not|n['’]t)|can\ now|rules?|want\ you\ to
           |you\ (?:should|cannot|can['’]t|have\ to|need\ to|may)|not\ to\ be|ask\ me|i\ prefer
           |i['’]d\ (?:rather|prefer)|read-only|at\ most|no\ more\ than)\b
      | \b(?:important|constraint|requirement|policy|reminder)s?\W{{0,2}}:
      | (?:모든|늘\s|때는|때마다|전에|로만?\s).*(?:줘|세요|십시오|해라|하자|바랍니다)
      | 유지|기억해
    """,
    _FLAGS,
)
_POLITE = re.compile(r"\b(?:can|could|would|will) you\b", re.IGNORECASE)


def binds(sentence: str) -> int:
    """RULE if it says that it holds for good, MAYBE if it only reads like an order, and else 0."""
    if sentence.rstrip().endswith("?") and not _POLITE.search(sentence):
        return 0
    return RULE if _STANDING.search(sentence) else MAYBE if _ORDER.search(sentence) else 0
