<?xml version="1.0" encoding="UTF-8"?>

<!-- generated on 2027-01-04T19:13:01.963697+00:00 by Eclipse SUMO sumo 1.29.0
<sumoConfiguration xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="http://sumo.dlr.de/xsd/sumoConfiguration.xsd">

    <input>
        <net-file value="road.net.xml"/>
        <route-files value="r.rou.xml"/>
    </input>

    <output>
        <fcd-output value="road_geo.xml"/>
        <fcd-output.geo value="true"/>
        <fcd-output.attributes value="x,y,speed"/>
    </output>

    <time>
        <end value="28"/>
    </time>

    <report>
        <no-step-log value="true"/>
    </report>

</sumoConfiguration>
-->

<fcd-export xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="http://sumo.dlr.de/xsd/fcd_file.xsd">
    <timestep time="0.00">
        <vehicle id="a.0" x="13.400084" y="52.519963" speed="21.20"/>
        <vehicle id="b.0" x="13.405922" y="52.520508" speed="18.77"/>
    </timestep>
    <timestep time="1.00">
        <vehicle id="a.0" x="13.400381" y="52.519988" speed="20.35"/>
        <vehicle id="b.0" x="13.405665" y="52.520487" speed="17.60"/>
    </timestep>
    <timestep time="2.00">
        <vehicle id="a.0" x="13.400680" y="52.520013" speed="20.51"/>
        <vehicle id="b.0" x="13.405391" y="52.520464" speed="18.77"/>
    </timestep>
    <timestep time="3.00">
        <vehicle id="a.0" x="13.400983" y="52.520038" speed="20.69"/>
        <vehicle id="a.1" x="13.400078" y="52.519992" speed="20.21"/>
        <vehicle id="b.0" x="13.405124" y="52.520442" speed="18.34"/>
        <vehicle id="b.1" x="13.405922" y="52.520508" speed="21.65"/>
    </timestep>
    <timestep time="4.00">
        <vehicle id="a.0" x="13.401277" y="52.520063" speed="20.18"/>
        <vehicle id="a.1" x="13.400369" y="52.520016" speed="19.95"/>
        <vehicle id="b.0" x="13.404852" y="52.520419" speed="18.59"/>
        <vehicle id="b.1" x="13.405614" y="52.520482" speed="21.09"/>
    </timestep>
    <timestep time="5.00">
        <vehicle id="a.0" x="13.401572" y="52.520088" speed="20.19"/>
        <vehicle id="a.1" x="13.400647" y="52.520039" speed="19.05"/>
        <vehicle id="a.2" x="13.400078" y="52.519992" speed="20.61"/>
        <vehicle id="b.0" x="13.404581" y="52.520396" speed="18.59"/>
        <vehicle id="b.1" x="13.405315" y="52.520457" speed="20.53"/>
    </timestep>
    <timestep time="6.00">
        <vehicle id="a.0" x="13.401874" y="52.520113" speed="20.69"/>
        <vehicle id="a.1" x="13.400940" y="52.520064" speed="20.06"/>
        <vehicle id="a.2" x="13.400368" y="52.520016" speed="19.87"/>
        <vehicle id="b.0" x="13.404325" y="52.520375" speed="17.52"/>
        <vehicle id="b.1" x="13.405008" y="52.520432" speed="21.03"/>
        <vehicle id="b.2" x="13.405916" y="52.520537" speed="16.62"/>
    </timestep>
    <timestep time="7.00">
        <vehicle id="a.0" x="13.402171" y="52.520137" speed="20.34"/>
        <vehicle id="a.1" x="13.401231" y="52.520088" speed="19.91"/>
        <vehicle id="a.2" x="13.400661" y="52.520041" speed="20.10"/>
        <vehicle id="b.0" x="13.404069" y="52.520354" speed="17.52"/>
        <vehicle id="b.1" x="13.404694" y="52.520406" speed="21.48"/>
        <vehicle id="b.2" x="13.405682" y="52.520517" speed="16.05"/>
    </timestep>
    <timestep time="8.00">
        <vehicle id="a.0" x="13.402473" y="52.520163" speed="20.69"/>
        <vehicle id="a.1" x="13.401509" y="52.520111" speed="19.04"/>
        <vehicle id="a.2" x="13.400950" y="52.520065" speed="19.77"/>
        <vehicle id="a.3" x="13.400084" y="52.519963" speed="20.92"/>
        <vehicle id="b.0" x="13.403805" y="52.520332" speed="18.13"/>
        <vehicle id="b.1" x="13.404394" y="52.520381" speed="20.52"/>
        <vehicle id="b.2" x="13.405448" y="52.520498" speed="15.97"/>
    </timestep>
    <timestep time="9.00">
        <vehicle id="a.0" x="13.402776" y="52.520188" speed="20.76"/>
        <vehicle id="a.1" x="13.401787" y="52.520134" speed="19.08"/>
        <vehicle id="a.2" x="13.401234" y="52.520088" speed="19.49"/>
        <vehicle id="a.3" x="13.400380" y="52.519988" speed="20.28"/>
        <vehicle id="b.0" x="13.403543" y="52.520310" speed="17.93"/>
        <vehicle id="b.1" x="13.404100" y="52.520356" speed="20.16"/>
        <vehicle id="b.2" x="13.405206" y="52.520477" speed="16.58"/>
    </timestep>
    <timestep time="10.00">
        <vehicle id="a.0" x="13.403076" y="52.520213" speed="20.52"/>
        <vehicle id="a.1" x="13.402067" y="52.520158" speed="19.16"/>
        <vehicle id="a.2" x="13.401532" y="52.520113" speed="20.41"/>
        <vehicle id="a.3" x="13.400676" y="52.520013" speed="20.30"/>
        <vehicle id="b.0" x="13.403269" y="52.520287" speed="18.73"/>
        <vehicle id="b.1" x="13.403806" y="52.520332" speed="20.17"/>
        <vehicle id="b.2" x="13.404976" y="52.520458" speed="15.75"/>
    </timestep>
    <timestep time="11.00">
        <vehicle id="a.0" x="13.403368" y="52.520237" speed="20.01"/>
        <vehicle id="a.1" x="13.402356" y="52.520182" speed="19.76"/>
        <vehicle id="a.2" x="13.401825" y="52.520138" speed="20.04"/>
        <vehicle id="a.3" x="13.400963" y="52.520037" speed="19.64"/>
        <vehicle id="b.0" x="13.403008" y="52.520265" speed="17.91"/>
        <vehicle id="b.1" x="13.403513" y="52.520307" speed="20.02"/>
        <vehicle id="b.2" x="13.404751" y="52.520439" speed="15.44"/>
    </timestep>
    <timestep time="12.00">
        <vehicle id="a.0" x="13.403667" y="52.520262" speed="20.47"/>
        <vehicle id="a.1" x="13.402639" y="52.520205" speed="19.38"/>
        <vehicle id="a.2" x="13.402125" y="52.520163" speed="20.56"/>
        <vehicle id="a.3" x="13.401250" y="52.520061" speed="19.64"/>
        <vehicle id="b.0" x="13.402739" y="52.520243" speed="18.42"/>
        <vehicle id="b.1" x="13.403229" y="52.520284" speed="19.48"/>
        <vehicle id="b.2" x="13.404522" y="52.520420" speed="15.70"/>
    </timestep>
    <timestep time="13.00">
        <vehicle id="a.0" x="13.403966" y="52.520287" speed="20.50"/>
        <vehicle id="a.1" x="13.402919" y="52.520229" speed="19.21"/>
        <vehicle id="a.2" x="13.402414" y="52.520187" speed="19.77"/>
        <vehicle id="a.3" x="13.401549" y="52.520086" speed="20.44"/>
        <vehicle id="b.0" x="13.402480" y="52.520221" speed="17.75"/>
        <vehicle id="b.1" x="13.402943" y="52.520260" speed="19.57"/>
        <vehicle id="b.2" x="13.404293" y="52.520401" speed="15.68"/>
    </timestep>
    <timestep time="14.00">
        <vehicle id="a.0" x="13.404262" y="52.520312" speed="20.28"/>
        <vehicle id="a.1" x="13.403207" y="52.520253" speed="19.73"/>
        <vehicle id="a.2" x="13.402700" y="52.520211" speed="19.62"/>
        <vehicle id="a.3" x="13.401852" y="52.520111" speed="20.80"/>
        <vehicle id="b.0" x="13.402210" y="52.520199" speed="18.49"/>
        <vehicle id="b.1" x="13.402679" y="52.520238" speed="18.09"/>
        <vehicle id="b.2" x="13.404068" y="52.520383" speed="15.41"/>
    </timestep>
    <timestep time="15.00">
        <vehicle id="a.0" x="13.404564" y="52.520337" speed="20.66"/>
        <vehicle id="a.1" x="13.403493" y="52.520277" speed="19.57"/>
        <vehicle id="a.2" x="13.402983" y="52.520234" speed="19.34"/>
        <vehicle id="a.3" x="13.402145" y="52.520135" speed="20.08"/>
        <vehicle id="b.0" x="13.401936" y="52.520176" speed="18.74"/>
        <vehicle id="b.1" x="13.402399" y="52.520214" speed="19.20"/>
        <vehicle id="b.2" x="13.403838" y="52.520363" speed="15.77"/>
    </timestep>
    <timestep time="16.00">
        <vehicle id="a.0" x="13.404855" y="52.520361" speed="19.95"/>
        <vehicle id="a.1" x="13.403771" y="52.520300" speed="19.04"/>
        <vehicle id="a.2" x="13.403269" y="52.520258" speed="19.60"/>
        <vehicle id="a.3" x="13.402450" y="52.520161" speed="20.84"/>
        <vehicle id="b.0" x="13.401670" y="52.520154" speed="18.25"/>
        <vehicle id="b.1" x="13.402119" y="52.520191" speed="19.14"/>
        <vehicle id="b.2" x="13.403602" y="52.520344" speed="16.14"/>
    </timestep>
    <timestep time="17.00">
        <vehicle id="a.0" x="13.405151" y="52.520386" speed="20.26"/>
        <vehicle id="a.1" x="13.404058" y="52.520324" speed="19.65"/>
        <vehicle id="a.2" x="13.403561" y="52.520282" speed="19.98"/>
        <vehicle id="a.3" x="13.402755" y="52.520186" speed="20.91"/>
        <vehicle id="b.0" x="13.401405" y="52.520132" speed="18.15"/>
        <vehicle id="b.1" x="13.401838" y="52.520168" speed="19.25"/>
        <vehicle id="b.2" x="13.403377" y="52.520325" speed="15.39"/>
    </timestep>
    <timestep time="18.00">
        <vehicle id="a.0" x="13.405452" y="52.520411" speed="20.63"/>
        <vehicle id="a.1" x="13.404346" y="52.520348" speed="19.72"/>
        <vehicle id="a.2" x="13.403853" y="52.520307" speed="20.00"/>
        <vehicle id="a.3" x="13.403059" y="52.520211" speed="20.85"/>
        <vehicle id="b.0" x="13.401143" y="52.520110" speed="17.93"/>
        <vehicle id="b.1" x="13.401565" y="52.520145" speed="18.74"/>
        <vehicle id="b.2" x="13.403143" y="52.520306" speed="16.04"/>
    </timestep>
    <timestep time="19.00">
        <vehicle id="a.0" x="13.405756" y="52.520436" speed="20.80"/>
        <vehicle id="a.1" x="13.404624" y="52.520371" speed="19.05"/>
        <vehicle id="a.2" x="13.404148" y="52.520331" speed="20.21"/>
        <vehicle id="a.3" x="13.403350" y="52.520236" speed="19.91"/>
        <vehicle id="b.0" x="13.400883" y="52.520088" speed="17.78"/>
        <vehicle id="b.1" x="13.401297" y="52.520123" speed="18.31"/>
        <vehicle id="b.2" x="13.402913" y="52.520286" speed="15.77"/>
    </timestep>
    <timestep time="20.00">
        <vehicle id="a.1" x="13.404909" y="52.520395" speed="19.57"/>
        <vehicle id="a.2" x="13.404426" y="52.520354" speed="19.05"/>
        <vehicle id="a.3" x="13.403637" y="52.520260" speed="19.69"/>
        <vehicle id="b.0" x="13.400618" y="52.520066" speed="18.21"/>
        <vehicle id="b.1" x="13.401042" y="52.520101" speed="17.45"/>
        <vehicle id="b.2" x="13.402687" y="52.520268" speed="15.46"/>
    </timestep>
    <timestep time="21.00">
        <vehicle id="a.1" x="13.405196" y="52.520418" speed="19.61"/>
        <vehicle id="a.2" x="13.404726" y="52.520379" speed="20.53"/>
        <vehicle id="a.3" x="13.403940" y="52.520285" speed="20.73"/>
        <vehicle id="b.0" x="13.400360" y="52.520045" speed="17.64"/>
        <vehicle id="b.1" x="13.400770" y="52.520079" speed="18.63"/>
        <vehicle id="b.2" x="13.402457" y="52.520248" speed="15.78"/>
    </timestep>
    <timestep time="22.00">
        <vehicle id="a.1" x="13.405488" y="52.520443" speed="20.04"/>
        <vehicle id="a.2" x="13.405016" y="52.520403" speed="19.85"/>
        <vehicle id="a.3" x="13.404234" y="52.520309" speed="20.16"/>
        <vehicle id="b.0" x="13.400098" y="52.520023" speed="17.96"/>
        <vehicle id="b.1" x="13.400505" y="52.520057" speed="18.18"/>
        <vehicle id="b.2" x="13.402229" y="52.520229" speed="15.62"/>
    </timestep>
    <timestep time="23.00">
        <vehicle id="a.1" x="13.405769" y="52.520466" speed="19.25"/>
        <vehicle id="a.2" x="13.405314" y="52.520428" speed="20.43"/>
        <vehicle id="a.3" x="13.404538" y="52.520335" speed="20.83"/>
        <vehicle id="b.1" x="13.400236" y="52.520034" speed="18.45"/>
        <vehicle id="b.2" x="13.402003" y="52.520211" speed="15.44"/>
    </timestep>
    <timestep time="24.00">
        <vehicle id="a.2" x="13.405589" y="52.520451" speed="18.87"/>
        <vehicle id="a.3" x="13.404831" y="52.520359" speed="20.03"/>
        <vehicle id="b.2" x="13.401761" y="52.520190" speed="16.58"/>
    </timestep>
    <timestep time="25.00">
        <vehicle id="a.2" x="13.405875" y="52.520475" speed="19.56"/>
        <vehicle id="a.3" x="13.405135" y="52.520384" speed="20.85"/>
        <vehicle id="b.2" x="13.401532" y="52.520171" speed="15.73"/>
    </timestep>
    <timestep time="26.00">
        <vehicle id="a.3" x="13.405430" y="52.520409" speed="20.17"/>
        <vehicle id="b.2" x="13.401289" y="52.520151" speed="16.59"/>
    </timestep>
    <timestep time="27.00">
        <vehicle id="a.3" x="13.405728" y="52.520434" speed="20.43"/>
        <vehicle id="b.2" x="13.401054" y="52.520131" speed="16.14"/>
    </timestep>
</fcd-export>
