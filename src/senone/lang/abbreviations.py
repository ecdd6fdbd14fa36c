"""What English abbreviations and signs stand for. Alternatives are parted by `|`, the likeliest first."""


def _table(text: str) -> dict[str, str]:
    pairs = (entry.split("=") for entry in text.replace("\n", ";").split(";") if entry.strip())
    return {short.strip(): full for shorts, full in pairs for short in shorts.split()}


ALWAYS = _table("""
    mr=mister; mrs=missus; dr=doctor|drive; st=saint|street; jr=junior; sr=senior; messrs=messieurs; mme=madame
    mlle=mademoiselle; etc &c=et cetera; e.g=for example|e g; i.e=that is|i e; vs=versus; viz=namely|viz; mt=mount
    ltd=limited; blvd=boulevard; sgt=sergeant; capt=captain; dept=department; approx=approximately; esq=esquire
    govt=government; ok=okay; ph.d phd=p h d; a.m=a m; p.m=p m; w/=with; w/o=without; and/or=and or; n/a=n a
    c++=c plus plus; c#=c sharp
""")
"""In any case, with or without a full stop."""

WITH_STOP = _table("""
    ms=ms|miz; prof=professor; rev=reverend; hon=honorable; gen=general; col=colonel; lt lieut=lieutenant; maj=major
    gov=governor; sen=senator; rep=representative; pres=president; fr=father; ft=fort|feet; ave=avenue; rd=road
    co=company; corp=corporation; inc=incorporated; bros=brothers; univ=university; assn=association; est=established
    cf=compare|c f; v=versus|v; jan=january; feb=february; mar=march; apr=april; jun=june; jul=july; aug=august
    sep sept=september; oct=october; nov=november; dec=december; mon=monday; tue tues=tuesday; wed=wednesday
    thu thur thurs=thursday; fri=friday; sat=saturday; sun=sunday
""")
"""These are words or names too, so they need a full stop."""

BEFORE_NUMBER = _table("""
    no=number; nos=numbers; p=page; pp=pages; vol=volume; ch chap=chapter; fig=figure; sec=section; art=article
    eq=equation; op=opus; apt=apartment; ext=extension; tel=telephone; c ca=circa
""")

UNITS = _table("""
    %=percent,percent; km=kilometer; m=meter|million,million; cm=centimeter; mm=millimeter; nm=nanometer; mi=mile
    ft=foot,feet; yd yds=yard; kg=kilogram|kilo; g=gram; mg=milligram; lb lbs=pound; oz=ounce; l=liter; ml=milliliter
    gal=gallon; tsp=teaspoon; tbsp=tablespoon; h hr hrs=hour; min mins=minute; sec secs=second; ms=millisecond
    yr yrs=year; mph=mile per hour,miles per hour; km/h kph=kilometer per hour,kilometers per hour
    m/s=meter per second,meters per second; hz=hertz,hertz; khz=kilohertz,kilohertz; mhz=megahertz,megahertz
    ghz=gigahertz,gigahertz; kb=kilobyte; mb=megabyte; gb=gigabyte; tb=terabyte; kw=kilowatt; mw=megawatt; db=decibel
    kwh=kilowatt hour; °=degree; °c=degree celsius,degrees celsius|degree|degree c,degrees c; ¢=cent
    °f=degree fahrenheit,degrees fahrenheit|degree; k=thousand,thousand; bn=billion,billion; €=euro; $=dollar; £=pound
    usd=dollar; eur=euro; gbp=pound; m2=square meter; km2=square kilometer
""")
"""After a number. A plural that is not made with `s` follows a comma."""

SIGNS = _table("""
    &=and; @=at; %=percent; +=plus; \u00d7=times|by; ÷=divided by; ±=plus or minus; °=degrees; §=section; #=number|hash
    ©=copyright; \u2212=minus; $=dollars; £=pounds; €=euros; ¥=yen; ¢=cents; <=less than; >=greater than; ~=about
""") | {"=": "equals"}

ADDRESS_SIGNS = _table(".=dot; /=slash; @=at; -=dash|hyphen; _=underscore; :=colon; ?=question mark; #=hash; ~=tilde")

CURRENCIES = {
    "$": (("dollar", "dollars"), ("cent", "cents")),
    "£": (("pound", "pounds"), ("penny", "pence")),
    "€": (("euro", "euros"), ("cent", "cents")),
    "¥": (("yen", "yen"), ("sen", "sen")),
    "₹": (("rupee", "rupees"), ("paisa", "paise")),
}
SHORT_SCALES = _table("k=thousand; m mn=million; b bn=billion; t tn=trillion")

NUMBERED = frozenset(
    "act appendix article book canto chapter class grade level part phase psalm scene section stage title type "  # noqa: SIM905
    "vol volume war".split()
)
"""Words after which a Roman numeral is a plain number."""
