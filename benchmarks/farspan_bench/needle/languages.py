"""The wording of needles and questions, in each language."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Language:
    places: tuple[str, ...]
    people: tuple[str, ...]
    code: str
    code_question: str
    keeper: str
    locker: str
    locker_question: str
    opening: str
    acknowledgement: str


LANGUAGES = {
    "en": Language(
        places=(
            *("lighthouse", "greenhouse", "observatory", "bakery"),
            *("boathouse", "vineyard", "windmill", "aquarium"),
        ),
        people=("Marta", "Oliver", "Ingrid", "Samuel", "Beatrice", "Hugo", "Nadia", "Felix"),
        code="The door code of the {place} is {number}.",
        code_question="What is the door code of the {place}? Answer with the number only.",
        keeper="The keeper of the {place} is {person}.",
        locker="The locker number of {person} is {number}.",
        locker_question="What is the locker number of the keeper of the {place}? "
        "Answer with the number only.",
        opening="Read this text. I will ask about it afterwards.",
        acknowledgement="I have read it.",
    ),
    "ko": Language(
        places=("등대", "온실", "천문대", "빵집", "선착장", "포도밭", "방앗간", "수족관"),
        people=("김서연", "박도윤", "이하은", "최민준", "정수아", "강지호", "윤채원", "한예준"),
        code="{place}의 출입 번호는 {number}입니다.",
        code_question="{place}의 출입 번호는 무엇입니까? 숫자로만 답하세요.",
        keeper="{place}의 관리인은 {person}입니다.",
        locker="{person}의 사물함 번호는 {number}입니다.",
        locker_question="{place} 관리인의 사물함 번호는 무엇입니까? 숫자로만 답하세요.",
        opening="다음 글을 읽어 주세요. 다 읽은 뒤에 질문하겠습니다.",
        acknowledgement="읽었습니다.",
    ),
}


def language_of(text: str) -> str:
    """Korean prose is full of Latin names, so a fifth of its letters is enough."""
    head = text[:100_000]
    return "ko" if 5 * len(re.findall("[가-힣]", head)) > sum(map(str.isalpha, head)) else "en"
